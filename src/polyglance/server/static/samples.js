// The sample photos, and model-written examples as [language, text].

import { fetchPhoto } from "./api.js";

export const SAMPLES = [
  {
    name: "coffee.jpg",
    shows: "An espresso on a saucer",
    questions: [
      ["de", "Was liegt neben der Tasse?"],
      ["zh", "杯子里有什么？"],
      ["fa", "فنجان چه رنگی است؟"],
      ["bn", "টেবিলটি কী দিয়ে তৈরি?"],
      ["ko", "숟가락이 있습니까?"],
      ["en", "Is there a zebra?"],
    ],
  },
  {
    name: "astronaut.jpg",
    shows: "An astronaut with her helmet",
    questions: [
      ["pt", "De que cor é o capacete?"],
      ["ru", "Флаг слева от женщины?"],
      ["ko", "여자가 웃고 있습니까?"],
      ["it", "Che cosa indossa la donna?"],
      ["fa", "پرچم در کدام سمت عکس است؟"],
      ["en", "What is her job?"],
    ],
  },
  {
    name: "cat.jpg",
    shows: "A tabby cat",
    questions: [
      ["id", "Hewan apa ini?"],
      ["bn", "বিড়ালের চোখের রং কী?"],
      ["it", "Di che colore è il naso del gatto?"],
      ["zh", "猫在睡觉吗？"],
      ["en", "How many eyes can you see?"],
    ],
  },
  {
    name: "rocket.jpg",
    shows: "A rocket on its launch pad",
    questions: [
      ["ru", "Какого цвета небо?"],
      ["de", "Ist es Tag oder Nacht?"],
      ["id", "Ada berapa menara?"],
      ["en", "What is between the towers?"],
    ],
  },
];

export const ANY_PHOTO_QUESTIONS = [
  ["en", "What is in the photo?"],
  ["de", "Wie viele Personen sind auf dem Bild?"],
  ["zh", "这是什么地方？"],
  ["pt", "Há algum animal na foto?"],
];

export const PHRASES = [
  ["en", "java drink"],
  ["fa", "گربه"],
  ["ko", "우주 비행사"],
  ["it", "razzo spaziale"],
  ["bn", "এক কাপ কফি"],
  ["en", "rocket launch"],
];

export const samplePhoto = ({ name }) => fetchPhoto(`samples/${name}`, name);
